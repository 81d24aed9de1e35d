// The columns of the sample sheet.

/** @import { ProjectState } from "../../api/schemas.js" */

export const ANIMAL_COLUMN = "animal";
export const SCALE_COLUMN = "mpp";
const DEFAULT_GROUP_COLUMN = "group";

/**
 * Return the columns that the table shows, which the file need not have yet.
 * @param {ProjectState} state
 */
export function getEditableColumns({ sample_sheet, slides }) {
  const columns = [ANIMAL_COLUMN, ...Object.keys(sample_sheet.levels_by_column)];
  if (columns.length === 1) {
    columns.push(DEFAULT_GROUP_COLUMN);
  }
  if (sample_sheet.columns.includes(SCALE_COLUMN) || slides.some(({ problem }) => problem === "no scale")) {
    columns.push(SCALE_COLUMN);
  }
  return columns;
}

/**
 * Return the columns that have more than one level, and so can define groups or covariates.
 * @param {ProjectState} state
 */
export function getFactorColumns({ sample_sheet }) {
  return Object.entries(sample_sheet.levels_by_column)
    .filter(([, levels]) => levels.length > 1)
    .map(([column]) => column);
}
