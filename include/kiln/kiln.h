/* kiln: deep-learning primitives for CPUs and GPUs. This header brings in every family of operations. */
#ifndef KILN_KILN_H
#define KILN_KILN_H

#include <kiln/activation.h>
#include <kiln/arithmetic.h>
#include <kiln/attention.h>
#include <kiln/batch_norm.h>
#include <kiln/bias.h>
#include <kiln/cache.h>
#include <kiln/conv.h>
#include <kiln/core.h>
#include <kiln/ctc.h>
#include <kiln/dropout.h>
#include <kiln/gqa.h>
#include <kiln/lrn.h>
#include <kiln/pooling.h>
#include <kiln/reduce.h>
#include <kiln/rnn.h>
#include <kiln/runtime.h>
#include <kiln/softmax.h>
#include <kiln/verify.h>

#endif
