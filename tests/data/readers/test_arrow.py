import tracemalloc

import datasets
import pyarrow.parquet
from data_files import LABELS, TEXTS, open_table, read_columns

from protonbs.data.cells import batch_rows


def test_class_indices_in_parquet_become_names(tmp_path):
    dataset = datasets.Dataset.from_dict({"text": TEXTS, "label": LABELS}).class_encode_column("label")
    dataset.to_parquet(tmp_path / "a.parquet")
    assert read_columns(tmp_path / "a.parquet") == (TEXTS, LABELS)


def test_a_small_file_of_huge_rows_is_read_in_bounded_memory(tmp_path):
    column = pyarrow.DictionaryArray.from_arrays([0] * 300, ["word " * 800_000])  # 1.2 GB when decoded
    pyarrow.parquet.write_table(
        pyarrow.table({"text": column}), tmp_path / "a.parquet", compression="zstd", store_schema=False
    )
    assert (tmp_path / "a.parquet").stat().st_size < 2000
    row_count = peak_arrow_bytes = 0
    tracemalloc.start()
    try:
        for batch in batch_rows(open_table(tmp_path / "a.parquet", is_labelled=False), 2048):
            row_count += len(batch)
            peak_arrow_bytes = max(peak_arrow_bytes, pyarrow.total_allocated_bytes())
        peak_python_bytes = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert row_count == 300 and peak_python_bytes + peak_arrow_bytes < 400e6
