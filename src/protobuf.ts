// Protocol Buffers messages as nested lists of fields, so that a writer reads like its schema.
import { PbfWriter } from "pbf";

/** Undefined stands for a field that is left out. */
export type Field = ((writer: PbfWriter) => void) | undefined;

/** Lists are flattened, which suits repeated fields. */
export type Fields = readonly (Field | readonly Field[])[];

function writeAll(fields: Fields, writer: PbfWriter): void {
  for (const write of fields.flat()) write?.(writer);
}

function scalar<T>(write: (writer: PbfWriter, tag: number, value: T) => void) {
  return (tag: number, value: T | undefined): Field =>
    value === undefined ? undefined : (writer) => write(writer, tag, value);
}

export const field = {
  /** Any integer type but the zigzag ones, and enums. */
  integer: scalar<number>((writer, tag, value) => writer.writeVarintField(tag, value)),
  boolean: scalar<boolean>((writer, tag, value) => writer.writeBooleanField(tag, value)),
  float: scalar<number>((writer, tag, value) => writer.writeFloatField(tag, value)),
  double: scalar<number>((writer, tag, value) => writer.writeDoubleField(tag, value)),
  text: scalar<string>((writer, tag, value) => writer.writeStringField(tag, value)),
  bytes: scalar<Uint8Array>((writer, tag, value) => writer.writeBytesField(tag, value)),
  message:
    (tag: number, ...fields: Fields): Field =>
    (writer) =>
      writer.writeMessage(tag, writeAll, fields),
};

export function encodeMessage(...fields: Fields): Uint8Array {
  const writer = new PbfWriter();
  writeAll(fields, writer);
  return writer.finish();
}
