"""One reader for each family of files. Each has `open_file(path, selection)`."""
