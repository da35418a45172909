"""Files decoded and shrunk once. The cache changes no result: whatever it lacks is decoded again."""
