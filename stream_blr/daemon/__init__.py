"""The one loop, and the jobs that it runs on Kafka and on files."""
