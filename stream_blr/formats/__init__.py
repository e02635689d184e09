"""A message to and from fields. Nothing here does I/O or reads a clock.

`envelope` finds the events in JSON messages and gives them as `fields.Fields`, which is all that a decoder sees.
`avro` and `protobuf` first turn bodies into what JSON would hold, as far as a `selection` wants it, and `transform`
runs a user's jq program.

The rules for single values are here too, so that a topic, a file and a frame share them: `numbers`, `times`, and
`matching` for the settings `where` and `missing`.
"""
