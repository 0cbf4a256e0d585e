// Displays the state. File names and messages are always assigned as text.

import {
  fetchCloseUp,
  getError,
  getModelKey,
  getOutputName,
  getResult,
  hasPrediction,
  isPreviewPending,
  state,
  updateState,
} from "./state.js";

export const getElement = (id) => document.getElementById(id);

const createElement = (tag, properties) => Object.assign(document.createElement(tag), properties);
const formatCount = (count, noun) => `${count} ${noun}${count === 1 ? "" : "s"}`;
const formatPercent = (fraction) => `${Math.round(100 * fraction)}%`;
const isPending = (item) => !getError(item) && !getResult(item);
const listEntries = new WeakMap();
let displayedResult = null;

// A live region announces every assignment, so unchanged text is left alone.
function setText(element, text) {
  if (element.textContent !== text) element.textContent = text;
}

// Unchanged children stay attached, and keep the keyboard focus.
function setChildren(element, children) {
  const isEqual =
    element.children.length === children.length && children.every((child, index) => child === element.children[index]);
  if (!isEqual) element.replaceChildren(...children);
}

function describeItem(item) {
  if (getError(item)) return "Failed";
  const count = getResult(item)?.objects.length;
  if (count !== undefined) return count ? formatCount(count, "object") : "Nothing found";
  if (state.failure) return "Interrupted";
  return hasPrediction(item) ? "Counting…" : item === state.modelRequest?.item ? "Searching…" : "Waiting…";
}

async function openCloseUp(box, description) {
  const container = createElement("p", { className: "busy", textContent: "Loading…" });
  setText(getElement("close-up-title"), description);
  getElement("close-up-image").replaceChildren(container);
  getElement("close-up").showModal();
  const image = await fetchCloseUp(box);
  if (image) container.replaceWith(Object.assign(image, { alt: "The object, without and with the overlay" }));
  else getElement("close-up").close();
}

function createBox({ box, confidence }, result) {
  const [x, y, width, height] = box;
  const description = `Confidence ${formatPercent(confidence)}, ${width} × ${height} pixels at (${x}, ${y})`;
  const button = createElement("button", { type: "button", ariaLabel: description, title: description });
  button.append(createElement("span", { textContent: formatPercent(confidence) }));
  button.classList.toggle("at-top", y < 0.08 * result.height);
  Object.assign(button.style, {
    left: `${(100 * (x + width / 2)) / result.width}%`,
    top: `${(100 * (y + height / 2)) / result.height}%`,
    width: `calc(${(100 * width) / result.width}% + 4px)`,
    height: `calc(${(100 * height) / result.height}% + 4px)`,
    zIndex: Math.round((result.width * result.height) / (width * height)), // a small box stays clickable in a large one
  });
  button.addEventListener("click", () => openCloseUp(box, description));
  return button;
}

function renderImage(item) {
  const { preview } = state;
  const isVisible = preview?.item === item && (preview.modelKey ?? getModelKey()) === getModelKey() && !getError(item);
  setChildren(getElement("image"), isVisible ? [preview.image] : []);
  if (isVisible) {
    preview.image.alt = preview.modelKey ? `The result for ${item.name}` : item.name;
    getElement("frame").style.setProperty("--aspect-ratio", preview.image.naturalWidth / preview.image.naturalHeight);
  }
  const result = isVisible && !state.showsOriginal ? getResult(item) : null;
  if (result !== displayedResult) {
    getElement("boxes").replaceChildren(...(result?.objects ?? []).map((object) => createBox(object, result)));
    displayedResult = result;
  }
  // The hints follow the last result, so that the layout does not shift while the threshold moves.
  const { objects, sizeNote } = hasPrediction(item) ? item.result : {};
  setText(getElement("box-hint"), objects?.length ? "Select a box for a close-up." : "");
  setText(getElement("size-note"), sizeNote ? `${sizeNote} Try the small-animal search.` : "");
}

function renderViewer(item) {
  const error = getError(item);
  const index = state.items.indexOf(item);
  const isBusy = !error && !state.failure && (isPending(item) || isPreviewPending());
  getElement("stage").ariaBusy = isBusy;
  getElement("summary").classList.toggle("busy", isBusy);
  setText(getElement("summary"), describeItem(item));
  setText(getElement("file-name"), item.name);
  setText(getElement("file-error"), error ?? "");
  getElement("file-error").hidden = !error;
  getElement("stage").hidden = getElement("original-label").hidden = Boolean(error);
  getElement("navigation").hidden = state.items.length < 2;
  setText(getElement("position"), `${index + 1} of ${state.items.length}`);
  renderImage(item);
}

function renderListEntry(item) {
  if (!listEntries.has(item)) {
    const button = createElement("button", { type: "button", title: item.name });
    button.append(createElement("span", { textContent: item.name }), createElement("span"));
    button.addEventListener("click", () => {
      updateState({ selected: item });
      getElement("result").scrollIntoView({ block: "nearest" });
    });
    listEntries.set(item, createElement("li"));
    listEntries.get(item).append(button);
  }
  const button = listEntries.get(item).firstChild;
  button.ariaCurrent = item === state.selected;
  button.lastChild.className = getError(item) ? "has-error" : getResult(item)?.objects.length ? "has-objects" : "";
  setText(button.lastChild, describeItem(item));
  return listEntries.get(item);
}

function renderOverview() {
  const { items } = state;
  const countItems = (predicate) => items.filter(predicate).length;
  const [pendingCount, failedCount] = [countItems(isPending), countItems(getError)];
  const totals = pendingCount
    ? `${items.length - pendingCount} of ${items.length} finished`
    : `Objects in ${countItems((item) => getResult(item)?.objects.length)} of ${formatCount(items.length, "image")}`;
  getElement("overview").hidden = items.length < 2;
  getElement("totals").classList.toggle("busy", pendingCount > 0 && !state.failure);
  setText(getElement("totals"), failedCount ? `${totals}, ${failedCount} failed` : totals);
  setChildren(getElement("list"), items.map(renderListEntry));
}

function renderControls() {
  const { items, selected, downloads } = state;
  const fields = getElement("settings").elements;
  const isPredicted = (item) => hasPrediction(item) && !getError(item);
  setText(getElement("view-hint"), getElement("views").querySelector(":checked").labels[0].title);
  setText(getElement("model-hint"), fields.model.selectedOptions[0].dataset.hint);
  getElement("size-label").hidden = !fields.search.checked;
  setText(getElement("download"), selected && !getError(selected) ? `Download ${getOutputName(selected)}` : "Download");
  getElement("download").disabled = !selected || !isPredicted(selected);
  getElement("download").classList.toggle("busy", downloads.has("output"));
  getElement("download-all").disabled = !items.length || !items.every((item) => isPredicted(item) || getError(item));
  getElement("download-all").classList.toggle("busy", downloads.has("archive"));
}

export function renderPage() {
  const message = state.failure ?? state.notice;
  getElement("notice").hidden = !message;
  getElement("retry").hidden = !state.failure;
  setText(getElement("notice-text"), message ?? "");
  getElement("placeholder").hidden = Boolean(state.selected);
  getElement("viewer").hidden = !state.selected;
  if (state.selected) renderViewer(state.selected);
  renderOverview();
  renderControls();
}
