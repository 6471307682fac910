// A report for people.
#pragma once

#include <string>

#include "facts.hpp"

namespace doctor {

std::string as_text(const json& report);

}  // namespace doctor
