// Preact's own types, with a stricter `h`: Preact's accepts any attribute on any element.

import type { Attributes, ComponentChildren, ComponentType, JSX, VNode } from "preact";

export type { ComponentChildren } from "preact";
export { Fragment, render } from "preact";

export function h<Tag extends keyof JSX.IntrinsicElements>(
  tag: Tag,
  attributes: JSX.IntrinsicElements[Tag] | null,
  ...children: ComponentChildren[]
): VNode;
export function h<Props>(
  component: ComponentType<Props>,
  props: Attributes & NoInfer<Props>,
  ...children: ComponentChildren[]
): VNode;
export function h(component: ComponentType, props: null, ...children: ComponentChildren[]): VNode;
