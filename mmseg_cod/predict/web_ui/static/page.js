// Connects the controls to the state.

import {
  addFiles,
  downloadArchive,
  downloadOutput,
  removeItems,
  restoreSession,
  saveSession,
  state,
  updateState,
} from "./state.js";
import { getElement, renderPage } from "./view.js";

const form = getElement("settings");
const fields = form.elements;

// An invalid number leaves the previous setting in effect.
function readSettings() {
  const size = fields.size.validity.valid ? fields.size.valueAsNumber : state.settings.min_object_size;
  const threshold = fields.threshold.validity.valid ? fields.threshold.valueAsNumber : state.settings.threshold;
  fields.slider.value = threshold;
  return {
    model: fields.model.value,
    min_object_size: fields.search.checked ? size : "",
    threshold,
    kind: fields.kind.value,
  };
}

function writeSettings({ model, min_object_size, threshold, kind }) {
  if ([...fields.model.options].some((option) => option.value === model)) fields.model.value = model;
  fields.search.checked = Boolean(min_object_size);
  fields.size.value = min_object_size || fields.size.value;
  fields.threshold.value = threshold;
  fields.kind.value = kind;
}

function selectAdjacentItem(offset) {
  const { items, selected } = state;
  if (selected) updateState({ selected: items.at((items.indexOf(selected) + offset) % items.length) });
}

// The arrow keys then step through the images, instead of changing the control that had the focus.
function addAndFocus(files) {
  addFiles(files);
  getElement("result").focus({ preventScroll: true });
}

function removeAndRefocus(items) {
  removeItems(items);
  if (!state.selected) getElement("add").focus();
}

const clickHandlers = {
  add: () => getElement("files").click(),
  placeholder: () => getElement("files").click(),
  previous: () => selectAdjacentItem(-1),
  next: () => selectAdjacentItem(1),
  remove: () => removeAndRefocus([state.selected]),
  "remove-all": () => removeAndRefocus(state.items),
  retry: () => updateState(),
  download: downloadOutput,
  "download-all": downloadArchive,
  "show-original": (event) => updateState({ showsOriginal: event.target.checked }),
};
for (const [id, handler] of Object.entries(clickHandlers)) getElement(id).addEventListener("click", handler);

form.addEventListener("submit", (event) => event.preventDefault());
form.addEventListener("input", ({ target }) => {
  if (target === fields.slider) fields.threshold.value = target.value;
  if (target === fields.size) return; // each digit would start a search
  getElement("show-original").checked = false;
  updateState({ settings: readSettings(), showsOriginal: false });
});
form.addEventListener("change", ({ target }) => {
  if (target.reportValidity() && target === fields.size) updateState({ settings: readSettings() });
});

getElement("files").addEventListener("change", ({ target }) => {
  addAndFocus([...target.files]);
  target.value = ""; // so that the same file can be chosen again
});
document.addEventListener(
  "paste",
  ({ clipboardData }) => clipboardData.files.length && addAndFocus([...clipboardData.files]),
);
document.addEventListener("dragstart", (event) => event.preventDefault()); // a dropped preview would become an upload
document.addEventListener("dragover", (event) => {
  event.preventDefault();
  document.body.classList.add("dragging");
});
document.addEventListener("dragleave", () => document.body.classList.remove("dragging"));
document.addEventListener("drop", (event) => {
  event.preventDefault();
  document.body.classList.remove("dragging");
  if (event.dataTransfer.files.length) addAndFocus([...event.dataTransfer.files]);
  else updateState({ notice: "That was not a file. Save the image, then drop the file." });
});
document.addEventListener("keydown", (event) => {
  const offset = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
  const isUsedElsewhere = event.altKey || event.metaKey || event.target.closest("input, select, dialog");
  if (offset && !isUsedElsewhere) selectAdjacentItem(offset);
});

const savedSettings = restoreSession();
if (savedSettings) writeSettings(savedSettings);
state.onChange = () => {
  renderPage();
  saveSession();
};
updateState({ settings: readSettings() });
