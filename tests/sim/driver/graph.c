/* Graphs made by stream capture. A graph is the sum of the work captured into it. */
#include "driver.h"

static int valid(CUgraph graph) { return IS(graph, GRAPH) ? CU_OK : CU_INVALID_VALUE; }

int capture_begin(CUstream handle) {
    struct stream *stream = stream_of(handle);
    if (!stream)
        return CU_INVALID_HANDLE;
    if (stream == &stream->context->legacy)
        return CU_CAPTURE_UNSUPPORTED;
    if (stream->capture)
        return CU_ILLEGAL_STATE;
    stream->capture = NEW(graph, .tag = GRAPH);
    return CU_OK;
}

int capture_end(CUstream handle, CUgraph *out) {
    struct stream *stream = stream_of(handle);
    if (!stream)
        return CU_INVALID_HANDLE;
    struct graph *graph = stream->capture;
    stream->capture = NULL;
    return graph ? PUT(out, graph) : CU_ILLEGAL_STATE;
}

int graph_clone(CUgraphExec *out, CUgraph graph) {
    return valid(graph) ?: (graph->copies++, PUT(out, NEW(graph, GRAPH, graph->work, .original = graph)));
}

int graph_launch(CUgraphExec graph, CUstream handle) { return valid(graph) ?: enqueue(handle, graph->work); }

int graph_retain(CUgraph graph, struct user_object *object) {
    return valid(graph) ?: (object->next = graph->objects, graph->objects = object, CU_OK);
}

int graph_destroy(CUgraph graph) {
    int error = valid(graph);
    if (error)
        return error;
    graph->tag = DESTROYED;
    struct graph *owner = graph->original ?: graph;
    owner->copies -= owner != graph;
    if (owner->tag == DESTROYED && !owner->copies)
        for (struct user_object *object = owner->objects; object; object = object->next)
            queue_callback(current(), (struct mark){0}, object->destroy, object->data);
    return CU_OK;
}
