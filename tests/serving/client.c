// Serves one request through TensorFlow's C interface, and prints the answer.
//
//   client DIRECTORY INPUT OUTPUT [LIBRARY] < ids
//
// INPUT and OUTPUT are the ops behind a signature that takes bags of three ids, one on each line.

#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "tensorflow/c/c_api.h"

enum { kBagLength = 3, kMaxIds = 1024 };

static void Check(const TF_Status* status) {
  if (TF_GetCode(status) == TF_OK) return;
  fprintf(stderr, "%s\n", TF_Message(status));
  exit(EXIT_FAILURE);
}

static TF_Tensor* ReadIds(void) {
  int64_t ids[kMaxIds];
  size_t count = 0;
  char line[32];
  while (count < kMaxIds && fgets(line, sizeof line, stdin)) ids[count++] = strtoll(line, NULL, 10);
  const int64_t shape[] = {(int64_t)count / kBagLength, kBagLength};
  TF_Tensor* tensor = TF_AllocateTensor(TF_INT64, shape, 2, count * sizeof *ids);
  memcpy(TF_TensorData(tensor), ids, count * sizeof *ids);
  return tensor;
}

int main(int argc, char** argv) {
  if (argc < 4) return EXIT_FAILURE;
  TF_Status* status = TF_NewStatus();
  if (argc > 4) TF_LoadLibrary(argv[4], status);
  Check(status);

  TF_Graph* graph = TF_NewGraph();
  const char* tag = "serve";
  TF_Session* session = TF_LoadSessionFromSavedModel(TF_NewSessionOptions(), NULL, argv[1], &tag, 1,
                                                     graph, NULL, status);
  Check(status);

  const TF_Output input = {TF_GraphOperationByName(graph, argv[2]), 0};
  const TF_Output output = {TF_GraphOperationByName(graph, argv[3]), 0};
  TF_Tensor* ids = ReadIds();
  TF_Tensor* answer = NULL;
  TF_SessionRun(session, NULL, &input, &ids, 1, &output, &answer, 1, NULL, 0, NULL, status);
  Check(status);
  const float* values = TF_TensorData(answer);
  for (int64_t i = 0; i < TF_TensorElementCount(answer); ++i) printf("%.9g\n", values[i]);
  TF_DeleteSession(session, status);
  return EXIT_SUCCESS;
}
