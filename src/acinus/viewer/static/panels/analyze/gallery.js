// The dialog in which a page of nuclei is accepted or rejected.

/** @import { GalleryNucleus, GalleryPage } from "../../api/schemas.js" */
/** @import { AppProps } from "../../state/app.js" */

import { buildThumbnailUrl } from "../../api/endpoints.js";
import { Button, PrimaryButton } from "../../components/controls.js";
import { Hint, Row } from "../../components/layout.js";
import { Fragment, h } from "../../lib/preact.js";
import { ACCEPTED, REJECTED, UNREVIEWED } from "../../state/nuclei.js";
import { formatGroupTitle } from "./nuclei.js";

const INSTRUCTIONS =
  "Click lymphocytes, and nuclei that overlap, are blurred or are badly outlined. " +
  "They come in a random order, so stop when you have enough.";

/** @param {AppProps & { groupIndex: number, page: GalleryPage }} props */
export function NucleusGallery({ app, groupIndex, page }) {
  const controller = app.nuclei;
  const group = controller.summary?.groups.find(({ index }) => index === groupIndex);
  if (!group) {
    return null;
  }
  const { page_index, page_count } = page;
  const title = group.lesion_id || group.section ? formatGroupTitle(group) : "Review";
  const retainedNuclei = page.nuclei.filter(({ decision }) => decision !== REJECTED);
  const filterButtons = page.filters.map((filter) => {
    const matchingNuclei = retainedNuclei.filter(({ matched_filters }) => matched_filters.includes(filter));
    return h(
      Button,
      { disabled: matchingNuclei.length === 0, onClick: () => controller.saveDecision(matchingNuclei, REJECTED) },
      `${filter} (${matchingNuclei.length})`,
    );
  });
  const thumbnails = page.nuclei.map((nucleus) =>
    h(NucleusThumbnail, { app, nucleus, sizePx: page.thumbnail_size_px }),
  );

  async function acceptRemainingNuclei() {
    await controller.saveDecision(retainedNuclei, ACCEPTED);
    if (page_index + 1 < page_count) {
      await controller.openGallery(groupIndex, page_index + 1);
    } else {
      await controller.closeGallery();
    }
  }

  return h(
    Fragment,
    null,
    h(
      Row,
      null,
      h("h1", { class: "truncated" }, title),
      h(
        Hint,
        null,
        `${group.accepted_count} kept, ${group.rejected_count} rejected. Page ${page_index + 1} of ${page_count}.`,
      ),
    ),
    h(Hint, null, INSTRUCTIONS),
    h(Row, null, "Reject all that look:", filterButtons),
    h("div", { class: "thumbnails" }, thumbnails),
    h(
      Row,
      null,
      h(
        Button,
        { disabled: page_index === 0, onClick: () => controller.openGallery(groupIndex, page_index - 1) },
        "Back",
      ),
      h("span", { class: "spacer" }),
      h(Button, { onClick: () => controller.closeGallery() }, "Close"),
      h(PrimaryButton, { onClick: acceptRemainingNuclei }, "Keep the rest"),
    ),
  );
}

/**
 * A nucleus with its contour. A click toggles its rejection.
 * @param {AppProps & { nucleus: GalleryNucleus, sizePx: number }} props
 */
function NucleusThumbnail({ app, nucleus, sizePx }) {
  const isRejected = nucleus.decision === REJECTED;
  return h(
    Button,
    {
      class: nucleus.decision === ACCEPTED ? "accepted" : undefined,
      "aria-label": `Nucleus ${nucleus.id}`,
      "aria-pressed": isRejected,
      onClick: () => app.nuclei.saveDecision([nucleus], isRejected ? UNREVIEWED : REJECTED),
    },
    h("img", { src: buildThumbnailUrl(app.slideKey, nucleus.crop_bounds_px), width: sizePx, height: sizePx, alt: "" }),
    h("svg", { viewBox: `0 0 ${sizePx} ${sizePx}` }, h("polygon", { points: nucleus.thumbnail_ring_px.join(" ") })),
  );
}
