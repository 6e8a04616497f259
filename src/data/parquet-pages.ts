// hyparquet trusts each page's header, and on a damaged one it can loop for ever or allocate without bound.
import type { ColumnMetaData } from "hyparquet";

type ReadStruct = typeof import("hyparquet/src/thrift.js").deserializeTCompactProtocol;

const isCount = (value: unknown): value is number => Number.isSafeInteger(value) && Number(value) >= 0;

/** Checks the headers of a column chunk's pages, and returns the bytes that those unpack to. */
export function checkPages(file: ArrayBuffer, column: ColumnMetaData, readStruct: ReadStruct): number {
  const start = Number(column.dictionary_page_offset || column.data_page_offset);
  const length = Number(column.total_compressed_size);
  const damaged = () => new Error(`the column ${JSON.stringify(column.path_in_schema.join("."))} is damaged`);
  if (!isCount(start) || !isCount(length) || start + length > file.byteLength) throw damaged();

  const reader = { view: new DataView(file, start, length), offset: 0 };
  let [bytes, valuesLeft] = [0, Number(column.num_values)];
  while (reader.offset < length - 1) {
    // The fields of parquet.thrift's PageHeader. Each kind of page has a header of its own, which begins with a count.
    const {
      field_2: unpacked,
      field_3: packed,
      field_5: data,
      field_7: dictionary,
      field_8: dataV2,
    } = readStruct(reader);
    const values: unknown = (dictionary ?? data ?? dataV2)?.field_1;
    if (!isCount(unpacked) || !isCount(packed) || !isCount(values)) throw damaged();
    if (!(values <= (dictionary ? 8 * unpacked : valuesLeft))) throw damaged();
    if (!dictionary) valuesLeft -= values;
    bytes += unpacked;
    reader.offset += packed;
  }
  return bytes;
}
