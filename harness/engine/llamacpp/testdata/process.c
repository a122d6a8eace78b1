// A stand-in for a libllama that has llama_process and no llama_decode. It is linked against a real one whose
// llama_decode has lost its name, and finds that function DISTANCE bytes from llama_encode.
#include <llama.h>
#include <stdlib.h>

struct llama_batch_ext { llama_batch batch; int32_t room; };

struct llama_batch_ext *llama_batch_ext_init(struct llama_context *context) {
    struct llama_batch_ext *b = malloc(sizeof *b);
    b->room = llama_n_batch(context);
    b->batch = llama_batch_init(b->room, 0, 1);
    return b;
}

void llama_batch_ext_free(struct llama_batch_ext *b) {
    llama_batch_free(b->batch);
    free(b);
}

int32_t llama_batch_ext_add_token(struct llama_batch_ext *b, llama_seq_id sequence, llama_token token) {
    int32_t i = b->batch.n_tokens;
    if (i == b->room) return -1;
    b->batch.token[i] = token;
    b->batch.pos[i] = 0;
    b->batch.n_seq_id[i] = 1;
    b->batch.seq_id[i][0] = sequence;
    b->batch.logits[i] = 0;
    return b->batch.n_tokens++;
}

bool llama_batch_ext_set_pos(struct llama_batch_ext *b, int32_t i, const llama_pos *position) {
    b->batch.pos[i] = *position;
    return true;
}

bool llama_batch_ext_set_output_logits(struct llama_batch_ext *b, int32_t i, bool wanted) {
    b->batch.logits[i] = wanted;
    return true;
}

int32_t llama_process(struct llama_context *context, int type, struct llama_batch_ext *b) {
    int32_t (*decode)(struct llama_context *, llama_batch) = (void *)((char *)llama_encode + DISTANCE);
    return type == 1 ? decode(context, b->batch) : -1;
}
