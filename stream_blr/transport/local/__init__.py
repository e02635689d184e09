"""Files and pipes, with state in SQLite."""
