"""Makes the time since a sensor's last service a term of its model. It is there only with `input.mode.serviced`.

`noting.py` takes in the services, ahead of any stage that could reject their events. `ages.py` gives each reading its
days since service, once the clock stage has said what its time is worth. They share the table in `table.py`.
"""
