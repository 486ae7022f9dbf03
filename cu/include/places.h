// The runs of an array that index arrays select. A place is a run's offset, from the lowest one that there could be.
#pragma once
#include "formulas.h"

// Whether an index is in range, after which a negative one is counted from the end. At site 0 nothing is reported.
FN bool accepts(i64& index, i64 length, Fault* fault, i64 site) {
    if (u64(index) < u64(length)) return true;
    if (index >= 0 || index < -length) return site && fault->allows(index, length, site);
    index += length;
    return true;
}

struct RunPlaces {
    const i64* of;
    i64 origin;  // the offset of place 0 from the array's first element
    i64 bound;   // a place outside 0 … bound − 1 stands for a bad index, which has been reported
    i64 stride;  // within a run

    FN bool good(i64 place) const { return u64(place) < u64(bound); }
    FN i64 offset(i64 place, i64 column) const { return origin + place + column * stride; }
};

// Values of any two strides, with a row for each place.
template <class S> struct Scattering {
    S* x;
    const S* values;
    const i64* origins;  // null, or where each place was before a stable sort
    RunPlaces places;
    i64 rowStep, columnStep;
};

// Picking along the middle axis of a source seen as (outer, length, inner), into a dense (outer, count, inner).
template <class S> struct Picking {
    S* out;
    const S* source;
    const void* indices;
    Fault* fault;
    i64 site, wide, count, length, inner, outerStride, stride, innerStride;
};
