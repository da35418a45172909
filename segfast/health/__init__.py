"""What `segfast check DATA` shows of a dataset."""
