/* Reads, lists and unpacks a recording. A killed run's tail gets the check that fits it, as a
 * forger would give it, so that mutated records are reached. */
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/io.h"
#include "format/recording/hash.h"
#include "fuzz.h"
#include "replay/index.h"

#define MAX_DATA ((uint64_t)4 << 20)

static void read_records(struct recording_reader *reader, const struct recording_index *index)
{
    struct error error;
    struct buffer out = {0};
    struct listing listing = {0};
    for (struct record record; recording_next(reader, &record, &error);) {
        list_record(&out, index, &listing, &record, &error);
        uint64_t size =
            record.type == RECORD_COPY ? record_copy_bytes(&record.copy) : record.data.size;
        if (size <= MAX_DATA && recording_load(reader, &record, size, &out, &error))
            require(out.size == size);
    }
    require(!reader->failed && listing.launches == index->launches);
    listing_free(&listing);
    buffer_free(&out);
}

static void seal(int fd, const char *bytes, size_t size)
{
    struct recording_header header;
    if (size < sizeof header)
        return;
    memcpy(&header, bytes, sizeof header);
    size_t used = tail_size(header.tail);
    if (header.tail == RECORDING_FINISHED || used > size - sizeof header)
        return;
    header.tail = tail_state(header.tail_capacity, tail_chunks(header.tail), used,
                             tail_digest(bytes + sizeof header, used));
    require(pwrite(fd, &header, sizeof header, 0) == sizeof header);
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size)
{
    struct recording_reader reader;
    struct recording_index index = {0};
    struct error error;
    int fd = memfd_create("recording", 0);
    require(write_all(fd, bytes, size));
    seal(fd, (const char *)bytes, size);
    if (recording_open(&reader, fd, &error) && index_build(&index, &reader, &error))
        read_records(&reader, &index);
    index_free(&index);
    recording_close(&reader);
    return 0;
}
