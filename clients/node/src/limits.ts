/** What the sidecar takes in one request, as the proto files state it. */

export const MAX_TOPICS = 1000;
export const MAX_PARTITIONS = 10_000;
export const MAX_SETTLEMENTS = 10_000;
export const MAX_OFFSETS = 200_000;
export const MAX_RECORDS = 10_000;
export const MAX_HEADERS = 100_000;
