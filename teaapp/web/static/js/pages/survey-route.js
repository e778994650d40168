// What the Survey page's modules share: the visit in the address, and rendering it again.

import { getRoute, renderRoute } from "../router.js";

/**
 * Return the API path of a visit, or of `resource` within it.
 * @param {string} [resource]
 * @param {string} [visitId] By default the one in the address.
 */
export function getVisitPath(resource, visitId = getRoute().visit ?? "") {
  return ["visits", encodeURIComponent(visitId), resource].filter(Boolean).join("/");
}

/** Render the page again, unless the user has left it. */
export async function refreshSurveyPage() {
  if (getRoute().page === "survey") await renderRoute();
}
