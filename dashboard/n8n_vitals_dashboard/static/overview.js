import { keepFresh } from "./refresh.js";
import { localiseTimes } from "./times.js";

localiseTimes(document);
keepFresh(() => {});
