"""A delayed feature and a carried field, from `send` through the router and a kill."""

import numpy as np

from tests.engine.test_delay import FEATURES, plant


def test_the_past_outlasts_a_kill_and_carried_text_passes_the_router(deploy, tmp_path):
    settings = FEATURES | {"delay": {"feed": "24m"}, "carry": "asset", "repartition": True}
    deployment, frame = deploy(input=settings), plant(np.arange(400) * 60, 1440).assign(asset="007")
    for number, rows in enumerate((frame[:200], frame[200:])):
        rows.to_csv(path := tmp_path / f"{number}.csv", index=False)
        daemon = deployment.start().wait_until_ready()
        deployment.command("send", path)
        deployment.wait_for_predictions(rows.index[-1] + 1 - 24)
        assert daemon.metric("delay_past_bytes") > 24 * 40
        if not number:
            daemon.kill()
    deployment.stop()
    predictions = deployment.predictions()
    assert [each["x"]["feed"] for each in predictions] == frame["feed"][:-24].tolist()
    assert all(each["carried"] == {"asset": "007"} for each in predictions)
    assert [each["reason"] for each in deployment.rejections()] == ["no_past_value"] * 24
