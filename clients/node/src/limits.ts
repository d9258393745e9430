/** What the sidecar takes in one request, as the proto files state it. */

export const MAX_TOPICS = 1000;
export const MAX_PARTITIONS = 10_000;
export const MAX_SETTLEMENTS = 10_000;
export const MAX_OFFSETS = 200_000;
export const MAX_RECORDS = 10_000;
export const MAX_HEADERS = 100_000;
export const MAX_NAME_BYTES = 255;
/** A request may have 4 MiB. This leaves room for the rest of an ack. */
export const MAX_OUTPUT_BYTES = (4 << 20) - 1024;
