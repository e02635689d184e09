"""Adds operating modes to the streams of `streams.py`."""

MODES = {"field": "state", "check": "span", "maintenance": ["off", 7], "query": "what-if"}


def is_reading(event):
    return isinstance(event, dict) and isinstance(event.get("sensor"), str) and "time" in event


def with_checks_and_services(draw, sections, stream):
    """Services come with a reading, without one, late and twice."""
    mode = MODES | draw.choice([{}, {"serviced": "cleaned"}, {"serviced": "cleaned"}])
    changed = []
    for event in stream:
        if is_reading(event) and draw.random() < 0.02:
            bare = {name: value for name, value in event.items() if name != "x"}
            changed += [bare | {"state": "cleaned", "time": event["time"] - draw.choice([0, 0, 200])}] * draw.randint(
                1, 2
            )
        if is_reading(event) and draw.random() < 0.1:
            event = event | {"state": draw.choice(["span", "span", "cleaned", "run", None])}
        changed.append(event)
    return sections | {"input": sections["input"] | {"mode": mode}}, changed


def only_predicted(draw, like):
    """Maintenance or a query, made from a reading by changing any of its parts."""
    event = like | {"state": draw.choice(["off", 7, "what-if"])}
    odd = {
        "time": like["time"] + draw.choice([-(10**9), -(10**7), -500, 1, 70, 4000, 10**6, 10**8, 2 * 10**9]),
        "x": draw.choice([-9999, 1e60, [1e5, 3], {"raw": -9999, "rh": 50}, {"raw": 5, "rh": 50}, {"other": 1}]),
        "y": draw.choice([None, 3, -9999]),
        "sensor": draw.choice(["s0", "s1", "s4", "stranger"]),
        "serial": 99,
        "make": "m9",
        "place": "workshop",
    }
    return event | {name: value for name, value in odd.items() if draw.random() < 0.3}


def with_only_predicted(draw, stream):
    """They stand anywhere, also first and last, alone and in spells."""
    readings, changed = list(filter(is_reading, stream)), []
    like = readings[0]
    for place, event in enumerate([*stream, None]):
        like = event if is_reading(event) else like
        if place in (0, len(stream)) or draw.random() < 0.15:
            changed += [only_predicted(draw, like) for _ in range(draw.choice([1, 1, 2, 6]))]
        changed.append(event)
    return changed[:-1]


def with_modes(draw, sections, stream):
    sections, stream = with_checks_and_services(draw, sections, stream)
    return sections, with_only_predicted(draw, stream)
