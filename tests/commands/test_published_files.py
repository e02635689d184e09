import csv
import json
from datetime import UTC, datetime, timedelta
from statistics import median

import numpy as np
import pytest

from tests.public_data import data_file
from tests.support.product import by_sensor, json_lines, stream_blr, write_config, write_events
from tests.support.published import DENVER, EPA_REFERENCE, EPA_SENSOR, UCI


def table(name, delimiter=",", title_lines=0):
    return list(csv.DictReader(data_file(name).read_text("utf-8-sig").splitlines()[title_lines:], delimiter=delimiter))


@pytest.mark.parametrize(
    ("name", "fields", "delimiter", "pattern"),
    [("AirQualityUCI.csv", UCI, ";", "%d/%m/%Y %H.%M.%S"), ("Raw_collocated_data.csv", DENVER, ",", "%m/%d/%Y %H:%M")],
)
def test_a_published_file_gives_the_predictions_of_a_cleaned_copy(tmp_path, name, fields, delimiter, pattern):
    def number(cell):
        value = float(cell.replace(",", ".")) if cell else None
        return None if value in fields["missing"] else value

    cleaned = []
    for row in table(name, delimiter):
        x = {column: number(row[column]) for column in fields["x"]}
        if None not in x.values():
            time = row.get("DateTime") or f"{row['Date']} {row['Time']}"
            cleaned.append(
                {"time": datetime.strptime(time, pattern).isoformat(), "x": x, "y": number(row[fields["y"]])}
            )
    published = stream_blr("replay", data_file(name), "--config", write_config(tmp_path / "c.yaml", {"input": fields}))
    expected = json_lines(stream_blr("replay", write_events(tmp_path / "clean.jsonl", cleaned)).stdout)
    assert len(expected) > 3000 and by_sensor(json_lines(published.stdout)) == by_sensor(expected)


def hourly_pairs():
    hours = {}
    for row in table("toco_toucan_RT01_raw.csv", title_lines=6):
        cells = [row[column] for column in ("O3 (ppb)", "RH (%)", "TEMP (°C)")]
        if all(cells):
            hour = datetime.strptime(row["Time"], "%m/%d/%Y %H:%M").replace(minute=0) + timedelta(hours=5)
            hours.setdefault(hour, []).append(list(map(float, cells)))
    references = {
        datetime.strptime(f"{row['Date (UTC)']} {row['Time (UTC)']}", "%m/%d/%Y %H:%M"): float(row["Value"])
        for row in table("airnowtech_example_reference_data.csv")
        if row["Param"] == "O3" and row["QC Code"] == "0"
    }
    counts = [len(minutes) for minutes in hours.values()]
    for number, (hour, minutes) in enumerate(list(hours.items())[:-1]):  # the last hour never closes
        if hour in references and (number == 0 or len(minutes) >= 0.75 * median(counts[:number])):
            yield hour.replace(minute=30, tzinfo=UTC), np.mean(minutes, axis=0), references[hour]


def test_the_epa_files_learn_the_pairs_of_an_independent_hourly_join(tmp_path):
    model = {"kind": "exact", "prior_variance": 1e4, "noise_variance": 4}
    config = write_config(tmp_path / "c.yaml", {"input": EPA_SENSOR, "reference": EPA_REFERENCE, "model": model})
    files = data_file("toco_toucan_RT01_raw.csv"), "--reference", data_file("airnowtech_example_reference_data.csv")
    done = stream_blr("replay", *files, "--config", config, "--state", tmp_path / "s.db")
    (learned,) = json.loads(stream_blr("export", "--state", tmp_path / "s.db").stdout)["calibrations"]

    times, means, y = zip(*hourly_pairs(), strict=True)
    design = np.column_stack([np.ones(len(y)), means])
    weights = np.linalg.solve(design.T @ design / 4 + np.eye(4) / 1e4, design.T @ y / 4)
    assert learned["n"] == len(y) > 600 and f"{len(y)} pairs learned" in done.stderr
    assert datetime.fromisoformat(learned["last_learned"]) == times[-1]
    assert [each["value"] for each in learned["coefficients"].values()] == pytest.approx(weights, rel=1e-8)
    assert stream_blr("replay", *files, "--config", config, "--state", tmp_path / "s.db").stdout == ""
    assert json.loads(stream_blr("export", "--state", tmp_path / "s.db").stdout)["calibrations"] == [learned]
