"""The series on which accuracy is measured: public co-locations, and seeded simulations."""

from dataclasses import dataclass, replace

import numpy as np

from tests import public_data

HOUR = 3600.0
DAY = 24 * HOUR
WEEK = 7 * DAY
NOISE = 0.5  # the simulations' white noise


@dataclass(frozen=True)
class Series:
    name: str
    time: np.ndarray
    x: np.ndarray
    y: np.ndarray
    window: float = WEEK  # how long the reference stays, in the units of `time`
    site: str = ""

    def rescaled(self, time: float = 1.0, x: float = 1.0, y: float = 1.0) -> "Series":
        return replace(self, time=self.time * time, x=self.x * x, y=self.y * y, window=self.window * time)

    def rows(self, chosen: np.ndarray) -> "Series":
        return replace(self, time=self.time[chosen], x=self.x[chosen], y=self.y[chosen])

    def means(self, seconds: float, least_rows: int = 1) -> "Series":
        periods, position, counts = np.unique(self.time // seconds, return_inverse=True, return_counts=True)
        means = np.column_stack([np.bincount(position, values) / counts for values in (self.y, *self.x.T)])
        return replace(self, time=periods * seconds, x=means[:, 1:], y=means[:, 0]).rows(counts >= least_rows)

    def daily_means(self) -> "Series":
        return self.means(DAY, least_rows=18)

    def pieces(self, length: float) -> list["Series"]:
        piece = (self.time - self.time[0]) // length
        return [self.rows(piece == number) for number in np.unique(piece)]


def _complete(name: str, table: public_data.Table, features: list[str], reference: str) -> Series:
    x, y = np.column_stack([table[feature] for feature in features]), table[reference]
    return Series(name, table["time"], x, y).rows(~np.isnan(x.sum(axis=1) + y))


def _uci(pollutant: str, features: list[str] | None = None) -> Series:
    table = public_data.uci()
    features = features or [*(name for name in table if name.startswith("PT08")), "T", "RH"]
    return _complete(f"UCI {pollutant}", table, features, f"{pollutant}(GT)")


def _denver(unit: str, monitor: str, quantities: tuple[str, ...] = ("PM2_5", "tempf", "humidity")) -> Series:
    table = public_data.denver()
    features = [name for name in table if f"({unit})" in name and name.startswith(quantities)]
    return replace(_complete(f"Denver {unit}", table, features, f"PM2.5({monitor}/AirNow)"), site=monitor)


_MONITORS = {"CS1": "NJH", **dict.fromkeys(("CS2", "CS3", "CS4"), "I-25 Globeville"), "CS5": "La Casa"}


def uci_series() -> list[Series]:
    return [_uci(pollutant) for pollutant in ("CO", "NOx", "NO2")]


def denver_series() -> list[Series]:
    return [_denver(unit, monitor) for unit, monitor in _MONITORS.items()]


def main_series() -> list[Series]:
    """The eight series on which most of the model's constants were chosen."""
    return uci_series() + denver_series()


def _units(file: str, label: str, features: list[str], reference: str = "y") -> list[Series]:
    return [
        replace(_complete(f"{label} {sensor.removeprefix('Antwerp_')}", table, features, reference), site=site)
        for (sensor, site), table in public_data.units(file).items()
    ]


def antwerp_series() -> list[Series]:
    return _units("antwerp_pm25", "Antwerp", ["raw"])


def kampala_series() -> list[Series]:
    return _units("kampala_pm25", "Kampala", ["raw", "rh", "temp"])


def empa_series(gas: str) -> list[Series]:
    """Four units with a pair every ten minutes. The gas is NO or NO2."""
    return _units(f"empa_{gas.lower()}", f"Empa {gas}", ["raw", "temp", "rh"])


def delhi_series() -> list[Series]:
    """NO2 and O3 from one unit, with a pair each minute."""
    features = ["no2_we", "no2_aux", "o3_we", "o3_aux", "temp", "rh"]
    return [_units("delhi_gases", f"Delhi {gas}", features, gas.lower())[0] for gas in ("NO2", "O3")]


def sediment_series() -> list[Series]:
    """A sonde in the St. Louis River, at the times of the laboratory's samples."""
    return _units("st_louis_sediment", "St. Louis", ["raw"])


def epa_series() -> list[Series]:
    table = public_data.epa()
    pairs = {"O3 (ppb)": "O3", "NO2 (ppb)": "NO2", "PM2.5 (µg/m³)": "PM2.5-88101"}
    return [
        _complete(f"EPA {feature.split()[0]}", table, [feature, "TEMP (°C)", "RH (%)"], reference)
        for feature, reference in pairs.items()
    ]


def other_series() -> list[Series]:
    """Pollutants and units that the main series leave out. CS7's monitor is at another site."""
    return [_uci("C6H6"), _uci("NMHC"), _denver("CS7", "I-25 Denver")]


def one_feature_series() -> list[Series]:
    sensors = {"CO": "PT08.S1(CO)", "NOx": "PT08.S3(NOx)", "NO2": "PT08.S4(NO2)", "C6H6": "PT08.S2(NMHC)"}
    uci = [_uci(pollutant, [sensor]) for pollutant, sensor in sensors.items()]
    return uci + [_denver(unit, monitor, ("PM2_5",)) for unit, monitor in _MONITORS.items()]


def _autoregressive(random: np.random.Generator, size: int, correlation: float) -> np.ndarray:
    values = random.normal(size=size)
    for i in range(1, size):
        values[i] = correlation * values[i - 1] + np.sqrt(1 - correlation**2) * values[i]
    return values


def simulated(fault: str, seed: int = 0, hours: int = 4032) -> Series:
    """An hourly particle sensor with a humidity effect, white noise, and one kind of fault."""
    random = np.random.default_rng(seed)
    hour = np.arange(hours)
    raw = 20 * np.exp(0.5 * _autoregressive(random, hours, 0.9))
    humidity = 55 + 12 * np.sin(2 * np.pi * hour / 24) + 8 * _autoregressive(random, hours, 0.98)
    truth = 6 + 0.8 * raw - 0.05 * humidity
    noise = NOISE * random.normal(size=hours)
    departures = {
        "stable": 0.0,
        "gain ramp": 0.2 * 0.8 * raw * hour / hours,
        "offset step": 5.0 * (hour >= hours // 2),
        "random walk": 0.05 * np.cumsum(random.normal(size=hours)),
        "correlated noise": _autoregressive(random, hours, 0.8),
        "heavy tails": 0.5 * random.standard_t(3, size=hours),
        "proportional noise": 0.1 * truth * random.normal(size=hours),
        "curvature": 0.003 * raw**2,
        "seasons": 2 * np.sin(2 * np.pi * hour / 2000),
    }
    return Series(fault, hour * HOUR, np.column_stack([raw, humidity]), truth + noise + departures[fault])


def plumes(fault: str, seed: int = 0, hours: int = 4032) -> Series:
    """A gas sensor on a quiet background with sudden plumes, which it follows late, or only in part, or both."""
    random = np.random.default_rng(seed)
    bursts = (random.random(hours) < 0.01) * random.lognormal(0.5, 1.0, hours)
    truth = 2 + 0.05 * _autoregressive(random, hours, 0.95) + np.convolve(bursts, np.hanning(12))[:hours]
    sensed = truth.copy()
    if "lag" in fault:
        for i in range(1, hours):
            sensed[i] = 0.7 * sensed[i - 1] + 0.3 * truth[i]
    if "saturat" in fault:
        sensed = 6 * np.tanh(sensed / 6)
    humidity = 55 + 12 * np.sin(2 * np.pi * np.arange(hours) / 24) + 8 * _autoregressive(random, hours, 0.98)
    raw = 100 * sensed + 0.3 * humidity + random.normal(size=hours)
    return Series(
        fault, np.arange(hours) * HOUR, np.column_stack([raw, humidity]), truth + 0.01 * random.normal(size=hours)
    )


def plateaus(seed: int = 0, hours: int = 4032) -> Series:
    """A lagging sensor whose gas jumps between levels, and stays at each more steadily than the sensor can read."""
    random = np.random.default_rng(seed)
    truth = np.repeat(random.choice([2.0, 2, 2, 5, 10, 20], hours), random.integers(10, 80, hours))[:hours]
    sensed = truth.copy()
    for i in range(1, hours):
        sensed[i] = 0.6 * sensed[i - 1] + 0.4 * truth[i]
    raw = 50 * sensed + random.normal(size=hours)
    return Series("plateaus", np.arange(hours) * HOUR, raw[:, np.newaxis], truth + 0.01 * random.normal(size=hours))


def fast_pairs(drift: str, seed: int = 0, days: int = 70, minutes: int = 4) -> Series:
    """A noisy sensor with a pair every few minutes, in air that changes by the hour."""
    random, per_hour = np.random.default_rng(seed), 60 // minutes
    hour = np.arange(days * 24 * per_hour) / per_hour

    def wandering(hours: float) -> np.ndarray:
        return _autoregressive(random, len(hour), np.exp(-1 / (hours * per_hour)))

    truth = 20 * np.exp(0.5 * wandering(10))
    humidity = 55 + 12 * np.sin(2 * np.pi * hour / 24) + 8 * wandering(50)
    drifts = {
        "none": 0.0,
        "random walk": 0.1 * np.cumsum(random.normal(size=len(hour))) / np.sqrt(per_hour),
        "gain ramp": 0.3 * truth * hour / hour[-1],
    }
    y = 6 + 0.8 * truth - 0.1 * humidity + wandering(6) + drifts[drift] + NOISE * random.normal(size=len(hour))
    return Series(drift, hour * HOUR, np.column_stack([truth + 2 * random.normal(size=len(hour)), humidity]), y)
