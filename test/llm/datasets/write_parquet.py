"""Writes test/fixtures/rows.parquet, prices.parquet and transcripts.parquet. Needs pyarrow."""

from datetime import date, time
from decimal import Decimal
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

table = pa.table(
    {
        "messages": [[{"role": "user", "content": text}] for text in ("1 + 1?", "Où?")],
        "answer": pa.array([2, 2**63 - 1], pa.int64()),
        "price": pa.array([Decimal("-12345678901234567890.05"), None], pa.decimal128(30, 2)),
        "blob": pa.array([b"\xff", None], pa.binary()),
    }
)
pq.write_table(
    table,
    Path(__file__).parents[2] / "fixtures" / "rows.parquet",
    row_group_size=1,
    compression={"messages.list.element.content": "zstd", "answer": "snappy", "price": "gzip"},
    use_dictionary=False,
    write_statistics=False,
    store_schema=False,
)

prices = pa.table(
    {
        "Date": [date(2024, 2, day) for day in (13, 14, 15)],
        "Time": pa.array([time(14, 30)] * 3, pa.time32("ms")),
        "Close": [10.5, 11, 10.75],
        "Volume": [1000, 1000, 0],
    }
)
# Uncompressed, so that the fuzzer's damage reaches the decoders.
pq.write_table(
    prices,
    Path(__file__).parents[2] / "fixtures" / "prices.parquet",
    compression="none",
    use_dictionary=["Time", "Volume"],
    write_statistics=False,
    store_schema=False,
)

calls = [
    {"name": "weather", "arguments": {"city": "Oslo", "days": 2}},
    {"name": "add", "arguments": {"a": 1.5, "b": 2.5}},
]
transcripts = [
    [{"role": "user", "content": "Go"}, {"role": "assistant", "tool_calls": [{"function": call}]}] for call in calls
]
pq.write_table(
    pa.table({"messages": transcripts}),
    Path(__file__).parents[2] / "fixtures" / "transcripts.parquet",
    use_dictionary=False,
    write_statistics=False,
    store_schema=False,
)
