// What the kernels for the gradients of attention share. A workgroup takes TILE_M rows through the
// lines, TILE_N at a time, and adds up COLUMNS of their results. ir::AttentionGradient has the terms.
//
//   uvec4 load_own(int batch, int row, int pack)             16-byte packs, zero beyond the end
//   uvec4 load_own_second(int batch, int row, int pack)      with SECOND
//   uvec4 load_other(int batch, int round, int line, int pack)
//   uvec4 load_extra(int batch, int round, int line, int pack)   with SECOND for that product, and
//                                                                otherwise the terms
//   vec4 statistics(int batch, int round, int query)
//   float weight(int batch, int round, int row, int line, float product, float second, vec4 statistics)
//   int first_line(int batch, int row)
//   int line_limit(int batch, int row)
//   void store(int batch, int row, int quad, vec4 results)

#include "tile_loads.glsl"

int batch;
int first_row;
int first_column;
int begin;
int end;

int row_at(int row) { return min(first_row + row, ROWS - 1); }
int line_at(int line) { return min(line, LINES - 1); }

float weight_at(int round, int row, int line, float product, float second, vec4 of_query) {
  float found = weight(batch, round, row_at(row), line_at(line), product, second, of_query);
  return line < LINES ? found : 0.0;
}

void store_quad(int row, int quad, vec4 results) {
  quad += udiv(first_column, 4);
  if (first_row + row < ROWS && quad < RESULT_QUADS) store(batch, first_row + row, quad, results);
}

void find_tile() {
  int group = udiv(GROUP, PARTS);
  int tiles = ceil_div(ROWS, TILE_M);
  first_column = umod(GROUP, PARTS) * COLUMNS;
#if LIMITED
  // Under a causal mask the last queries and the first keys have the most work, so they start first.
  batch = umod(group, BATCH);
  first_row = (ROWS_ARE_QUERIES ? tiles - 1 - udiv(group, BATCH) : udiv(group, BATCH)) * TILE_M;
#else
  batch = udiv(group, tiles);
  first_row = umod(group, tiles) * TILE_M;
#endif
  begin = first_line(batch, first_row);
  end = min(line_limit(batch, row_at(TILE_M - 1)), LINES);
}
