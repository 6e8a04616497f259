"""`read FILE [SYMBOL]` prints a public price file's bars as JSON. `write FOLDER` writes Parquet files."""

import json
import sys
from datetime import time
from decimal import Decimal
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

FIELDS = ["time", "open", "high", "low", "close", "volume"]


def read(path: Path, symbol: str | None = None) -> pd.DataFrame:
    vendor = path.stem.split("_")[0]
    if vendor == "binance":
        frame = pd.read_csv(path, names=FIELDS, usecols=range(6))
        return frame.assign(time=pd.to_datetime(frame.time, unit="ms"))
    if vendor == "ninjatrader":
        return pd.read_csv(path, sep=";", names=FIELDS, parse_dates=["time"], date_format="%Y%m%d %H%M%S")
    if vendor == "stocks":
        frame = pd.read_parquet(path).query("Symbol == @symbol")
    else:
        frame = pd.read_csv(path, skipinitialspace=True, dtype=str)
    names = {"date": "time", "close/last": "close", "tickvol": "volume", "adjclose": "adj close"}
    frame = frame.rename(columns=lambda name: name.strip("<>").lower()).rename(columns=names)
    for name in frame.columns.intersection([*FIELDS[1:], "adj close"]):
        frame[name] = [float(str(cell).lstrip("$")) for cell in frame[name]]
    if "adj close" in frame:
        frame[FIELDS[1:5]] = frame[FIELDS[1:5]].mul(frame["adj close"] / frame.close, axis=0)
    return frame.assign(time=pd.to_datetime(frame.time)).sort_values("time")


def write(folder: Path) -> None:
    """Each file closes at 1234.5 on 2024-01-31 and at 1290.75 on 2024-02-01, at 14:30 UTC."""
    times = pd.to_datetime(["2024-01-31 14:30", "2024-02-01 14:30"])
    closes = [1234.5, 1290.75]
    decimals = [Decimal(close) for close in closes]

    def save(name: str, columns: dict[str, object], **options: object) -> None:
        table = pa.table({"Date": times, "Close": closes} | columns)
        pq.write_table(table, folder / f"{name}.parquet", row_group_size=1, **options)

    for unit in ("s", "ms", "us", "ns"):
        save(unit, {"Date": times.as_unit(unit)})
        save(f"count-{unit}", {"Date": times.as_unit(unit).astype("int64")})
    for unit, kind in (("ms", pa.time32), ("ns", pa.time64)):
        save(f"clock-{unit}", {"Date": times.date, "Time": pa.array([time(14, 30)] * 2, kind(unit))})
    for codec in ("zstd", "gzip", "brotli", "lz4"):
        save(codec, {}, compression=codec)
    save("int96", {}, use_deprecated_int96_timestamps=True)
    save("zoned", {"Date": times.tz_localize("UTC").tz_convert("America/New_York")})
    save("text", {"Date": ["31/01/2024 14:30", "01/02/2024 14:30"], "Close": ["1.234,5", "1.290,75"]})
    save("float32", {"Close": pa.array(closes, pa.float32())})
    save("decimal", {"Close": pa.array(decimals, pa.decimal128(38, 8))})
    save("small-decimal", {"Close": pa.array(decimals, pa.decimal128(9, 2))}, store_decimal_as_integer=True)
    holiday = pd.DataFrame({"close": [*closes, None]}, index=[*times, pd.Timestamp("2024-02-02")])
    holiday.to_parquet(folder / "index.parquet")

    levels = pd.MultiIndex.from_product([["Close", "Open"], ["C", "LOW"]], names=["Price", "Ticker"])
    wide = pd.DataFrame([[1, close, 1, close] for close in closes], index=times.rename("Date"), columns=levels)
    for name, frame in (("wide", wide), ("wide-by-ticker", wide.swaplevel(axis=1))):
        frame.to_parquet(folder / f"{name}.parquet")
        frame.to_csv(folder / f"{name}.csv")


if sys.argv[1] == "write":
    write(Path(sys.argv[2]))
else:
    bars = read(Path(sys.argv[2]), *sys.argv[3:])
    print(json.dumps(bars.assign(time=bars.time.dt.as_unit("ms").astype("int64"))[FIELDS].to_dict("list")))
