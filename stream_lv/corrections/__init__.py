"""A user's edits to a result, and the result that follows from them."""
