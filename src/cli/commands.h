#pragma once

namespace terrace::cli {

struct Arguments;

void run_chat(const Arguments& arguments);
void run_serve(const Arguments& arguments);
void run_pull(const Arguments& arguments);
void run_generate(const Arguments& arguments);
void run_embed(const Arguments& arguments);
void run_rerank(const Arguments& arguments);
void run_logits(const Arguments& arguments);
void run_tokenize(const Arguments& arguments);
void run_perplexity(const Arguments& arguments);
void run_inspect(const Arguments& arguments);
void run_plan(const Arguments& arguments);
void run_bench(const Arguments& arguments);
void run_selftest(const Arguments& arguments);
void run_tune(const Arguments& arguments);

}  // namespace terrace::cli
