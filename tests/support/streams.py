"""Seeded random streams with everything that can happen to a partition, for comparing ways to process them."""

import random

from tests.support.modes import with_modes

START = 1_772_002_800
JUNK = [
    b"",
    b"[1]",
    b"{",
    {"x": "?", "time": START},
    {"x": {}, "time": START},
    {"x": 1, "time": "then"},
    {"sensor": [1], "x": 1},
    {"x": 1, "y": True},
]


def settings(draw):
    model = draw.choice(
        [{}, {"kind": "exact"}, {"degree": 2}, {"kind": "exact", "prior_variance": 9, "noise_variance": 1}]
    )
    sections = {"model": model, "input": {"serial": "serial"} if draw.random() < 0.4 else {}}
    sections["input"] |= draw.choice([{}, {"missing": [3]}, {"where": {"kind": "air"}}, {"ranges": {"y": [None, 24]}}])
    if draw.random() < 0.7:
        sections["reference"] = {"stamp": "start", "period_seconds": 60, "max_pending_periods": draw.choice([4, 1500])}
        sections["reference"] |= draw.choice([{}, {"sites": {"s0": ["s0", "s1"], "s2": ["s2"]}}])
        sections["reference"] |= draw.choice([{}, {}, {"wait": "3m"}, {"stamp": "instant"}])
    sections["input"] |= draw.choice([{}, {}, {"hold": "90s"}, {"stamp": "end"}])
    sections["history"] = {"pairs": draw.choice([0, 0, 5, 200])}
    sections["output"] = draw.choice([{}, {"periods": ["1m", "10m"], "bounds": [0, None], "thresholds": [5, 12]}])
    if "ranges" in sections["input"]:
        sections["output"] |= {"tolerance": 3}
    sections["model"] = model | {"fleet_prior": draw.random() < 0.3}
    if draw.random() < 0.2:
        sections["checkpoint"] = {"max_state_bytes": draw.choice([3000, 9000])}
    if draw.random() < 0.4:
        sections["input"] |= {"family": "make", "site": "place"}
        sections["model"]["network"] = True
    if draw.random() < 0.2:
        start = {"coefficients": {"intercept": {"value": 0, "std": 5}}, "noise_std": 1}
        start["sensors"] = {"s1": {"coefficients": {"raw": {"value": 2, "std": 1}}}}
        sections["model"] |= {"warm_start": start} | draw.choice([{}, {"drift": {"every": "1h", "offset": 1}}])
    if draw.random() < 0.25:
        late = {"reference": {}} if "reference" in sections else {}
        sections["channels"] = {"a": {"x": "x", "y": "y", **late}, "b": {"x": "x", "y": "y", "where": {"make": "m0"}}}
    return sections


def events(draw, count, has_references):
    """Messages, with now and then a command: a tuple of its name, the sensor, and what it takes."""
    odd, with_y = draw.choice([0, 0.005, 0.05]), draw.choice([0, 0.1] if has_references else [0.3, 0.9])
    sensors = [f"s{number}" for number in range(draw.randint(1, 5))]
    shapes, serials = ({sensor: draw.randrange(3) for sensor in sensors} for _ in range(2))
    stream, now, lag, published = [], START, draw.choice([-3, 1, 6]), START // 60

    def reading():
        sensor, raw, rh = draw.choice(sensors), draw.randrange(12), draw.uniform(20, 90)
        shapes[sensor] += draw.random() < odd / 4
        serials[sensor] += draw.random() < odd / 4
        raw = 1e99 if draw.random() < odd / 4 else raw * (1e-60 if sensor == "s3" else 1)
        shape = (shapes[sensor] + (draw.random() < odd)) % 4
        event = {"sensor": sensor, "x": [raw, [raw, rh], {"raw": raw, "rh": rh}, {"rh": str(rh), "raw": raw}][shape]}
        event["time"] = now + (draw.choice([-70, -400, 4000, 3 * 10**6, -(10**9)]) if draw.random() < odd else 0)
        event |= {"serial": serials[sensor] - (draw.random() < odd), "kind": "air" if draw.random() < 0.9 else 7}
        event |= {"make": f"m{(sensor == 's2') + (draw.random() < odd)}", "place": f"{sensor}-{(now - START) // 900}"}
        return event | ({"y": 2 * min(raw, 12) + draw.gauss(0, 1)} if draw.random() < with_y else {})

    def commands():
        yield "reset", draw.choice(sensors)
        yield "import", *draw.choices(sensors, k=2)
        yield "retract", draw.choice(sensors), (now - draw.randrange(200), now + draw.randrange(1, 200))

    while len(stream) < count:
        now += draw.randrange(12)
        while has_references and published + lag <= now // 60:
            sites = [site for site in sensors for _ in range(draw.choice([0, 1, 1, 1, 1, 1, 1, 2]))]
            stream += [{"site": site, "time": published * 60, "y": draw.randrange(20)} for site in sites]
            stream += [{"site": "s0", "time": (published - draw.randrange(9)) * 60, "y": 3}] * (draw.random() < 0.2)
            published += 1
        stream.append([reading(), draw.choice(JUNK[3:]), reading()] if draw.random() < 0.03 else reading())
        if draw.random() < odd:
            stream.append(draw.choice(stream[-20:]))
        if draw.random() < odd:
            stream.append(draw.choice([*JUNK, *commands()]))
    return stream


def random_delayed(seed, count=600):
    """A random stream in which a feature of the first reading is delayed, and some fields are carried."""
    sections, stream = random_stream(seed, count)
    x = next(each["x"] for each in stream if isinstance(each, dict) and "sensor" in each)
    feature = {dict: "raw", list: "x[0]"}.get(type(x), "x")
    sections["input"] |= {"delay": {feature: [5, 40][seed % 2]}, "carry": ["make", "serial"]}
    return sections, stream


def random_stream(seed, count=600):
    draw = random.Random(seed)
    sections = settings(draw)
    stream = events(draw, count, "reference" in sections)
    return with_modes(draw, sections, stream) if seed % 3 == 1 else (sections, stream)


def random_tags(seed, count=600):
    """A random stream whose readings come as tags: some lost, some twice, some late, with pauses now and then."""
    sections, whole = random_stream(seed, count // 3)
    draw = random.Random(f"tags/{seed}")
    sections["input"] |= {"x": ["raw", "rh"], "long": {"name": "tag", "value": "value", "within": draw.choice([0, 2])}}
    for channel, x in zip(sections.get("channels", {}).values(), [["raw", "rh"], ["raw"]], strict=False):
        channel["x"] = x
    if "checkpoint" in sections:
        sections["checkpoint"] = {"max_state_bytes": 20_000}
    stream = []
    for event in whole:
        if not (isinstance(event, dict) and "serial" in event):
            stream.append(event)
            continue
        numbers = {"raw": draw.randrange(12), "rh": draw.choice([40, 50, 60, 70, 80, 90, None, "?"])}
        numbers |= {name: event[name] for name in ("y", "place", "state") if name in event}
        shared = {name: value for name, value in event.items() if name not in ("x", *numbers)}
        for name, value in numbers.items():
            tag = shared | {"tag": name, "value": value, "time": event["time"] + draw.choice([0, 0, 0, 0, 0, 1])}
            for _ in range(draw.choice([0, 2, *[1] * 12])):
                stream.insert(len(stream) - draw.choice([0, 0, 0, 0, 2, 9]), tag)
        if draw.random() < 0.05:
            stream.append(("wait", draw.choice([2, 6, 9])))
    return sections, stream
