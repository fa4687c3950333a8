"""`python -m stream_lv`."""

from stream_lv.cli import main

if __name__ == "__main__":
    main()
