// The choice of the one or two columns that define the groups, which steps 5 and 6 share.

/** @import { App, AppProps } from "../../state/app.js" */

import { SelectField } from "../../components/controls.js";
import { Fragment, h } from "../../lib/preact.js";
import { resolveSelection } from "../../state/form.js";
import { getFactorColumns } from "./columns.js";

const LIKELY_GROUP_COLUMN_PATTERN = /group|genotype|treatment/i;

/**
 * Return zero, one or two column names.
 * @param {App} app
 */
export function getGroupColumns({ form, state }) {
  const columns = getFactorColumns(state);
  const defaultColumn = columns.find((column) => LIKELY_GROUP_COLUMN_PATTERN.test(column)) ?? columns.at(0) ?? "";
  const firstColumn = resolveSelection(form.firstGroupColumn, ["", ...columns], defaultColumn);
  if (!firstColumn) {
    return [];
  }
  const secondColumn = columns.find((column) => column === form.secondGroupColumn && column !== firstColumn);
  return secondColumn ? [firstColumn, secondColumn] : [firstColumn];
}

/** @param {AppProps} props */
export function GroupByFields({ app }) {
  const columns = getFactorColumns(app.state);
  const [firstColumn = "", secondColumn = ""] = getGroupColumns(app);
  const remainingColumns = firstColumn ? columns.filter((column) => column !== firstColumn) : [];
  return h(
    Fragment,
    null,
    h(SelectField, {
      label: "Groups by",
      options: [...columns, { value: "", text: "No groups" }],
      value: firstColumn,
      onValueChange: (firstGroupColumn) => app.updateForm({ firstGroupColumn }),
    }),
    remainingColumns.length > 0 &&
      h(SelectField, {
        label: "and by",
        options: [{ value: "", text: "Nothing else" }, ...remainingColumns],
        value: secondColumn,
        onValueChange: (secondGroupColumn) => app.updateForm({ secondGroupColumn }),
      }),
  );
}
