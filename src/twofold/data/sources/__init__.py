"""Each layout that people keep labelled data in, read into one table."""
