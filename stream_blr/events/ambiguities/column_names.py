"""The names that columns of times, sensors, sites and series usually have, whatever their case and punctuation."""

import re

_ID = "(id|name|no|nr|num|number|code|key|uid|uuid|index|serial|sn)"
_SENSOR = "(sensor|device|dev|node|logger|station|kit)"
_SITE = "(site|station|location|loc)"
_UNIT = "(utc|gmt|local|lst|iso|s|sec|seconds|ms|millis|us|ns|unix|epoch|start|end|begin|beginning|ending|from|to)"
_OF = "(utc|gmt|local|unix|epoch|event|sample|reading|measurement|observation|obs|record|log|device|sensor|start|end)"

TIME = re.compile(
    rf"{_OF}?(time|timestamp|datetime|datetimestamp|dateandtime|date|stamp|ts|t|dt|epoch|unix|utc|day|when"
    rf"|datum|zeit|zeitstempel|fecha|fechahora|dataora|horodatage){_UNIT}{{0,2}}"
    r"|(created|measured|recorded|observed|sampled|logged|received|captured)(at|on)?"
)
CLOCK = re.compile(rf"{_OF}?(time|hour|hr|hh|hhmm|clock|timeofday|uhrzeit|stunde|hora|heure|ora){_UNIT}?")
YEAR = re.compile("year|yr|yyyy")
ZONE = re.compile("zone|offset")  # beside those that `zones.is_zone_column` knows

# Two values in a sure column are two sensors or sites. In a likely one they must also be in use at the same time.
SURE_SENSOR = re.compile(rf"{_SENSOR}{_ID}?|(unit|monitor|instrument|meter|probe){_ID}|deveui|mac(address)?|imei")
LIKELY_SENSOR = re.compile(rf"id|uid|name|unit|monitor|instrument|meter|probe|host|sn|(serial|{_SITE}){_ID}?")
SURE_SITE = re.compile(rf"{_SITE}{_ID}?")
LIKELY_SITE = re.compile(rf"id|uid|name|{_SENSOR}{_ID}?")

SERIES = re.compile(
    r"monitor|instrument|analy[sz]er|^poc$|param|pollutant|species|variable|quantity|component|method|series|channel"
    r"|height|depth|inlet|sensor|device|station|site|location"
    r"|analyte|metric|^(kind|gas|units?|name|serial|sn)$"
)
POLLUTANT = re.compile(r"(?i)pm[ _]?(1|10|2[._,]?5)|no[2x]?|o3|ozone|co2?|so2|ch4|nh3|h2s")
REVISION = re.compile(r"status|revis|version|valid|verif|ratif|provisional|prelim|final|quality|flag|^q[ac]|^rev$")


def spellings(path: str) -> list[str]:
    """Return the plain forms of a column's name: `tags.Device ID (hex)` is `deviceid`, and so is `device.id`."""
    steps = re.sub(r"[(\[].*", "", path.casefold()).split(".")
    return [re.sub(r"[\W_]", "", "".join(steps[-count:])) for count in (1, 2)]


def is_named(path: str, names: re.Pattern[str]) -> bool:
    return any(map(names.fullmatch, spellings(path)))
