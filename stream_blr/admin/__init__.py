"""What an operator does to a deployment from outside: look at it, correct it, back it up and send it a file.

`inspect.py`, `reset.py`, `retract.py`, `export.py` and `import_.py` each hold one typed command: a frozen dataclass of
its arguments, whose `run` takes a `Deployment`. A command does not know whether the state is in a file or in Kafka.
Only `stores/` does, and the two stores differ only in how they read partitions and submit the engine's commands.

To add a command, write such a class here, and a file in `stream_blr/commands` that parses its arguments.

`check/` and `sending.py` do the work of `check` and `send`, and `tables.py` prints what `inspect` finds.
`status.py` is a typed command too, and `status_output.py` prints its list.
"""
