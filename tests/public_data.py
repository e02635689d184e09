"""Finds and parses the public calibration data, which is kept outside the project.

The folder is $STREAM_BLR_DATA, or `../shared/data` beside the checkout. docs/accuracy.md credits its makers.
"""

import csv
import gzip
import os
from collections import defaultdict
from datetime import UTC, datetime
from functools import cache
from pathlib import Path

import numpy as np

from tests.support.tools import unavailable

UCI_FILE = "AirQualityUCI.csv"
DENVER_FILE = "Raw_collocated_data.csv"
EPA_SENSOR_FILE = "toco_toucan_RT01_raw.csv"
EPA_REFERENCE_FILE = "airnowtech_example_reference_data.csv"

Table = dict[str, np.ndarray]  # columns by name, with NaN for a missing value and seconds under "time"


def data_folder() -> Path:
    return Path(os.environ.get("STREAM_BLR_DATA") or Path(__file__).parents[2] / "shared" / "data")


def data_file(name: str) -> Path:
    """Return a file's path, or skip the calling test."""
    path = data_folder() / name
    if not path.is_file():
        unavailable(f"the public data file {path} is absent; set STREAM_BLR_DATA to its folder")
    return path


def _records(name: str, delimiter: str = ",", title_lines: int = 0) -> list[dict[str, str]]:
    lines = data_file(name).read_text(encoding="utf-8-sig").splitlines()
    return list(csv.DictReader(lines[title_lines:], delimiter=delimiter))


def _seconds(text: str, pattern: str) -> float:
    return datetime.strptime(text, pattern).replace(tzinfo=UTC).timestamp()


def _column(records: list[dict[str, str]], name: str, missing: float = np.nan) -> np.ndarray:
    values = np.array([float(record[name].replace(",", ".") or "nan") for record in records])
    return np.where(values == missing, np.nan, values)


@cache
def uci() -> Table:
    records = [record for record in _records(UCI_FILE, ";") if record["Date"]]
    table = {name: _column(records, name, -200) for name in records[0] if name not in ("Date", "Time", "")}
    times = [_seconds(f"{record['Date']} {record['Time']}", "%d/%m/%Y %H.%M.%S") for record in records]
    return table | {"time": np.array(times)}


@cache
def denver() -> Table:
    records = _records(DENVER_FILE)
    table = {name: _column(records, name, -1) for name in records[0] if name != "DateTime"}
    return table | {"time": np.array([_seconds(record["DateTime"], "%m/%d/%Y %H:%M") for record in records])}


@cache
def epa() -> Table:
    """The sensor's hourly means, and the reference's columns under their `Param`, in local standard time."""
    records = _records(EPA_SENSOR_FILE, title_lines=6)
    hour = np.array([_seconds(record["Time"], "%m/%d/%Y %H:%M") // 3600 for record in records])
    hours, position = np.unique(hour, return_inverse=True)
    table = {"time": hours * 3600}
    for name in records[0].keys() - {"Time", "Inlet"}:
        values = _column(records, name)
        counts = np.bincount(position, ~np.isnan(values))
        sums = np.bincount(position, np.nan_to_num(values))
        table[name] = sums / np.where(counts >= 45, counts, np.nan)  # three quarters of the hour

    references: dict[str, dict[float, float]] = defaultdict(dict)
    for record in _records(EPA_REFERENCE_FILE):
        if record["QC Code"] == "0":
            time = _seconds(f"{record['Date (LST)']} {record['Time (LST)']}", "%m/%d/%Y %H:%M")
            references[record["Param"]][time] = float(record["Value"])
    for name, by_time in references.items():
        table[name] = np.array([by_time.get(time, np.nan) for time in table["time"]])
    return table


@cache
def units(name: str) -> dict[tuple[str, str], Table]:
    """Return a table for each sensor and site of one of the sets that come as `NAME.csv.gz`. A site may be empty."""
    by_unit = defaultdict(list)
    with gzip.open(data_file(f"{name}.csv.gz"), "rt", encoding="utf-8") as lines:
        for record in csv.DictReader(lines):
            by_unit[record.pop("sensor"), record.pop("site", "")].append(record)
    tables = {}
    for unit, records in sorted(by_unit.items()):
        times = np.array([record["time"] for record in records], "datetime64[s]").astype(float)
        tables[unit] = {column: _column(records, column) for column in records[0] if column != "time"} | {"time": times}
    return tables


def nist(name: str) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return a reference set's design matrix, its y, and the certified coefficients."""
    lines = data_file(f"nist/{name}.dat").read_text().splitlines()
    header = [line.split() for line in lines[30:60]]
    certified = {int(row[0][1:]): float(row[1]) for row in header if row and row[0][1:].isdigit()}
    data = np.loadtxt(lines[60:])
    y, x = data[:, 0], data[:, 1:]
    design = x ** np.array(list(certified)) if x.shape[1] == 1 else np.column_stack([np.ones(len(y)), x])
    return design, y, np.array(list(certified.values()))
