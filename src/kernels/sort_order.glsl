// What both stages of a sort work with.
//
//   TYPE key(int row, int position)
//   bool precedes(TYPE a, TYPE b)
//   void store(int row, int place, int position)

// Equal keys keep their order, so no two elements tie.
bool before(TYPE a, int a_at, TYPE b, int b_at) {
  return precedes(a, b) || (a_at < b_at && !precedes(b, a));
}
