// The loops round every replay of a recording. In Python they would be a tenth of a small training step.
#define PY_SSIZE_T_CLEAN
#include <Python.h>

namespace {

// Whether `items` is a tuple of tuples of three.
bool areTriples(PyObject* items) {
    bool valid = PyTuple_Check(items);
    for (Py_ssize_t i = 0; valid && i < PyTuple_GET_SIZE(items); i++)
        valid = PyTuple_Check(PyTuple_GET_ITEM(items, i)) && PyTuple_GET_SIZE(PyTuple_GET_ITEM(items, i)) == 3;
    return valid || PyErr_Format(PyExc_TypeError, "needs a tuple of triples");
}

PyObject** triple(PyObject* items, Py_ssize_t i) { return &PyTuple_GET_ITEM(PyTuple_GET_ITEM(items, i), 0); }

PyObject* attributesAre(PyObject*, PyObject* facts) {
    if (!areTriples(facts)) return nullptr;
    for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(facts); i++) {
        PyObject** fact = triple(facts, i);
        PyObject* found = PyObject_GetAttr(fact[0], fact[1]);
        if (!found && !PyErr_ExceptionMatches(PyExc_AttributeError)) return nullptr;
        if (!found) PyErr_Clear();
        const bool holds = (found ? found : Py_None) == fact[2];
        Py_XDECREF(found);
        if (!holds) Py_RETURN_FALSE;
    }
    Py_RETURN_TRUE;
}

PyObject* setItems(PyObject*, PyObject* entries) {
    if (!areTriples(entries)) return nullptr;
    for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(entries); i++) {
        PyObject** entry = triple(entries, i);
        if (PyObject_SetItem(entry[0], entry[1], entry[2])) return nullptr;
    }
    Py_RETURN_NONE;
}

}  // namespace

PyMethodDef replayFunctions[] = {{"attributesAre", attributesAre, METH_O, nullptr}, {"setItems", setItems, METH_O, nullptr}, {}};
