"""Writes test/fixtures/rows.parquet. Needs pyarrow."""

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
    Path(__file__).parents[1] / "fixtures" / "rows.parquet",
    row_group_size=1,
    compression={"messages.list.element.content": "zstd", "answer": "snappy", "price": "gzip"},
    use_dictionary=False,
    write_statistics=False,
    store_schema=False,
)
