"""`Calibrator`: frames in, frames out. It needs pandas, which nothing else imports."""

try:
    from stream_blr.api.calibrator import Calibrator
except ModuleNotFoundError as missing:
    if missing.name != "pandas":
        raise
    raise ModuleNotFoundError("Calibrator needs pandas: install it, or the extra `pandas`", name="pandas") from None

__all__ = ["Calibrator"]
