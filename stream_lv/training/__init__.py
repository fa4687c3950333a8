"""Training the networks on simulated images, and fine-tuning the segmenter on users' labels."""
