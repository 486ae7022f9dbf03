// Further work on the result of a product, done while it is in the cache.
#pragma once

namespace gb {

// `run` is called once for each of a set of blocks that cover C, by the thread that has just stored the block's final
// values, and may change them. The blocks vary with the number of threads.
struct Epilogue {
    void (*run)(const void* context, long long group, long long row, long long column, long long rows, long long columns);
    const void* context;
};

}  // namespace gb
