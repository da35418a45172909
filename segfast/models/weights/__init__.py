"""Reading and writing weights: our own files, and other projects'."""
