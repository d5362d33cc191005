// Runs a kernel for many calls in one dispatch. The table has the first workgroup of each call, and
// then for each a row with the words that would have been its push constants.

layout(buffer_reference, buffer_reference_align = 4) readonly buffer Table { int data[]; };
layout(push_constant) uniform Calls {
  uvec2 table_address;
  int table_rows;
  int table_groups;
};

#undef main
void main() {
  int group = int(gl_WorkGroupID.y * gl_NumWorkGroups.x + gl_WorkGroupID.x);
  if (group >= table_groups) return;
  Table table = Table(table_address);
  int row = 0;
  for (int step = 1 << findMSB(table_rows); step > 0; step >>= 1) {
    int next = min(row + step, table_rows - 1);
    row = table.data[next] <= group ? next : row;
  }
  group_of_row = group - table.data[row];
  READ_ROW(table.data, table_rows + row * ROW_WORDS)
  main_of_row();
}
