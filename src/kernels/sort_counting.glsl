// Sorts a row of up to RUN keys. For each key, PARTS threads count those that come before it. The
// hooks are those of sort_order.glsl.

#pragma hooks

#define PARTS (THREADS / RUN)

shared TYPE keys[RUN];
shared int places[RUN];

void main() {
  if (SPARE_GROUP) return;
  if (THREAD < RUN) {
    keys[THREAD] = key(GROUP, min(THREAD, LENGTH - 1));
    places[THREAD] = 0;
  }
  barrier();
  int position = umod(THREAD, RUN);
  TYPE own = keys[position];
  int place = 0;
  for (int i = 0; i < RUN / PARTS; ++i) {
    // Equal keys keep their order. Branches would make each read wait for the one before.
    int at = udiv(THREAD, RUN) * (RUN / PARTS) + i;
    int earlier = int(at < position) & int(!precedes(own, keys[at]));
    place += (int(precedes(keys[at], own)) | earlier) & int(at < LENGTH);
  }
  atomicAdd(places[position], place);
  barrier();
  if (THREAD < LENGTH) store(GROUP, places[THREAD], THREAD);
}
