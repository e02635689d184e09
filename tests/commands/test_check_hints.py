"""`check` points out settings that only just miss the data."""

import pytest

from tests.support.product import stream_blr, write_config, write_events

START = 1_772_064_000


def checked(folder, within, maintenance, **more):
    tags = [("a", 0, 1.0), ("b", 2, 2.0), ("state", 0, "MAINT")]
    rows = [f"{START + 600 * step + late},{tag},{value}" for step in range(20) for tag, late, value in tags]
    (folder / "in.csv").write_text("\n".join(["time,tag,value", *sorted(rows), f"{START + 99_000},a,1", ""]))
    long = {"name": "tag", "value": "value", "within": within}
    source = {"x": ["a", "b"], "long": long, "mode": {"maintenance": maintenance}, **more}
    write_config(folder / "config.yaml", {"input": source, "reference": {"stamp": "instant"}})
    lab = write_events(folder / "lab.jsonl", [{"time": START + 100, "y": 1}])
    done = stream_blr("check", "in.csv", "--reference", lab, cwd=folder, status=0 if within else 1)
    return done.stdout + done.stderr


@pytest.mark.parametrize("more", [{}, {"transform": "{time, tag, value}"}])
def test_a_mode_in_another_case_and_tags_just_apart_are_pointed_out(tmp_path, more):
    said = checked(tmp_path, 0, "maint", **more)
    assert "lists 'maint', but the events have 'MAINT'" in said and "set input.long.within: 2s" in said


def test_the_right_settings_get_no_warning_and_a_spot_sample_is_no_period(tmp_path):
    said = checked(tmp_path, 2, "MAINT")
    assert "warning" not in said and "sampled at" in said and "period from" not in said


def test_references_that_name_no_site_point_to_that_setting(tmp_path):
    write_config(tmp_path / "config.yaml", {"reference": {"stamp": "start", "sites": {"riverside": ["a"]}}})
    readings = write_events(tmp_path / "in.jsonl", [{"sensor": "a", "time": START, "x": 1}])
    references = write_events(tmp_path / "monitor.jsonl", [{"station": "riverside", "time": START, "y": 1}])
    said = stream_blr("check", readings, "--reference", references, cwd=tmp_path).stdout
    assert "is reference.site ('site') the field" in said and "`where`" not in said
