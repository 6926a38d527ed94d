/* One link of a chain that carries a file from node to node. Each passes on what it has so far, so the whole
 * chain takes little longer than one copy.
 *
 * relay PORT UPSTREAM LISTEN: reads from the address UPSTREAM and writes to stdout, or with "-" reads stdin.
 * Unless LISTEN is "-", it also serves the data on that address, to the first caller that knows $RELAY_TOKEN,
 * which is no argument because other users can read those.
 */
#include <arpa/inet.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/time.h>
#include <time.h>
#include <unistd.h>

enum { PATIENCE = 15 };

static int fail(const char *what) {
  perror(what);
  exit(1);
}

static int patient(int descriptor, int seconds) {
  struct timeval limit = {seconds, 0};
  setsockopt(descriptor, SOL_SOCKET, SO_RCVTIMEO, &limit, sizeof limit);
  setsockopt(descriptor, SOL_SOCKET, SO_SNDTIMEO, &limit, sizeof limit);
  return descriptor;
}

static int put(int descriptor, const char *data, ssize_t size) {
  for (ssize_t written; size > 0; data += written, size -= written)
    if ((written = write(descriptor, data, size)) < 0) return 0;
  return 1;
}

int main(int argc, char **argv) {
  if (argc != 4 || !getenv("RELAY_TOKEN")) return 2;
  signal(SIGPIPE, SIG_IGN);
  static char buffer[1 << 18];
  const char *token = getenv("RELAY_TOKEN");
  ssize_t size = strlen(token);
  struct sockaddr_in address = {.sin_family = AF_INET, .sin_port = htons(atoi(argv[1]))};
  int listener = -1, input = 0, next = -1, is_first = !strcmp(argv[2], "-");

  if (inet_pton(AF_INET, argv[3], &address.sin_addr)) {
    listener = patient(socket(AF_INET, SOCK_STREAM, 0), PATIENCE);
    if (bind(listener, (struct sockaddr *)&address, sizeof address) || listen(listener, 8)) fail("relay: listen");
  }
  if (inet_pton(AF_INET, argv[2], &address.sin_addr)) {
    for (time_t deadline = time(NULL) + PATIENCE;; usleep(20000)) {
      input = patient(socket(AF_INET, SOCK_STREAM, 0), PATIENCE);
      if (!connect(input, (struct sockaddr *)&address, sizeof address)) break;
      if (time(NULL) >= deadline) fail("relay: connect");
      close(input);
    }
    put(patient(input, 4 * PATIENCE), token, size);
  }
  /* If the next node never comes, this one still takes its own copy. */
  while (listener >= 0 && (next = accept(listener, NULL, NULL)) >= 0) {
    if (recv(patient(next, PATIENCE), buffer, size, MSG_WAITALL) == size && !memcmp(buffer, token, size)) break;
    close(next);
  }
  if (next >= 0) patient(next, 3 * PATIENCE);
  while ((size = read(input, buffer, sizeof buffer)) > 0) {
    if (next >= 0 && !put(next, buffer, size)) close(next), next = -1;
    if (!is_first && !put(1, buffer, size)) fail("relay: write");
  }
  return size < 0 ? fail("relay: read") : 0;
}
