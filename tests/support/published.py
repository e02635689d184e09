"""The settings that read the published files as they are."""

UCI = {
    "time": ["Date", "Time"],
    "x": ["PT08.S1(CO)", "PT08.S2(NMHC)", "PT08.S3(NOx)", "PT08.S4(NO2)", "PT08.S5(O3)", "T", "RH"],
    "y": "CO(GT)",
    "missing": [-200],
}
DENVER = {
    "time": "DateTime",
    "x": [f"{quantity}(NJH CS Collo (CS1)/Canary-S)" for quantity in ("PM2_5", "tempf", "humidity")],
    "y": "PM2.5(NJH/AirNow)",
    "missing": [-1],
}
EPA_SENSOR = {"time": "Time", "timezone": "-05:00", "x": {"o3": "O3 (ppb)", "temp": "TEMP (°C)", "rh": "RH (%)"}}
EPA_REFERENCE = {
    "site": "Site",
    "time": ["Date (UTC)", "Time (UTC)"],
    "y": "Value",
    "where": {"Param": "O3", "QC Code": 0},
    "stamp": "start",
    "sites": {"Burdens Creek": ["default"]},
}
