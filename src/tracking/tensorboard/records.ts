// TFRecord framing: a length, its checksum, the payload and its checksum.
import { PbfWriter } from "pbf";

const castagnoli = 0x82f63b78;

const crcTable = Int32Array.from({ length: 256 }, (_, byte) => {
  let crc = byte;
  for (let bit = 0; bit < 8; bit++) crc = crc & 1 ? (crc >>> 1) ^ castagnoli : crc >>> 1;
  return crc;
});

/** CRC-32C, rotated and offset as the format asks. */
function maskedCrc(bytes: Uint8Array, start: number, end: number): number {
  let crc = -1;
  for (let at = start; at < end; at++) crc = (crcTable[(crc ^ (bytes[at] as number)) & 0xff] as number) ^ (crc >>> 8);
  crc = ~crc;
  return (((crc >>> 15) | (crc << 17)) + 0xa282ead8) | 0;
}

const headerBytes = 12;
const usualRecordBytes = 1024;

/** Writes a message's fields. */
export type Payload = (writer: PbfWriter) => void;

/** All go into one buffer, since allocating one for each would cost more than encoding it. */
export function frameRecords(payloads: readonly Payload[]): Uint8Array {
  const writer = new PbfWriter(new Uint8Array(usualRecordBytes * payloads.length));
  for (const write of payloads) {
    const header = writer.pos;
    const start = header + headerBytes;
    writer.realloc(headerBytes);
    writer.pos = start;
    write(writer);
    const end = writer.pos;
    writer.pos = header;
    writer.writeFixed64(end - start);
    writer.writeFixed32(maskedCrc(writer.buf, header, writer.pos));
    writer.pos = end;
    writer.writeFixed32(maskedCrc(writer.buf, start, end));
  }
  return writer.finish();
}
