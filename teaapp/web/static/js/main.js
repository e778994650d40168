// The entry point. Each page's module registers the page and its handlers as it is imported.

import "./camera.js";
import "./shell.js";
import "./training.js";
import "./pages/read.js";
import "./pages/batch.js";
import "./pages/survey.js";
import "./pages/label.js";
import "./pages/photos.js";
import "./pages/models.js";
import "./pages/data.js";
import { getPreference } from "./preferences.js";
import { renderRoute } from "./router.js";

document.documentElement.lang = getPreference("language") ?? document.documentElement.lang;
renderRoute();
