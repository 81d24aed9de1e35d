// Re-exports the vendored Preact, so that `preact.d.ts` can supply its types.

export { Fragment, h, render } from "../vendor/preact.js";
